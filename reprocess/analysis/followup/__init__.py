"""A deeper search for repeats, at one position and near one DM."""
