import numpy as np
import pytest

from reprocess.inference.model import load_model
from reprocess.search.events import EVENT


@pytest.fixture(scope="session")
def model():
    return load_model()


@pytest.fixture(scope="session")
def trigger():
    def make(time_s, dm, width_ms, snr=7.0, **fields):
        event = np.zeros(1, EVENT)
        fields = {"freq_lo_mhz": 1230, "freq_hi_mhz": 1518} | fields
        for name, value in dict(time_s=time_s, dm=dm, width_ms=width_ms, snr=snr, **fields).items():
            event[name] = value
        return event

    return make
