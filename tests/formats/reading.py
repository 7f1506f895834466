import io

from reprocess.formats.files import read_header
from reprocess.formats.samples import intensity, unpack


def read_values(observation):
    header = observation.header
    return unpack(observation.read(0, header.n_samples).packed, header)


def read_intensity(observation, start=0, count=None):
    header = observation.header
    count = header.n_samples - start if count is None else count
    return intensity(observation.read(start, count), header)


def parse_header(data, name="file.sf"):
    return read_header(io.BytesIO(data), name, len(data))
