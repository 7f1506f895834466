"""The first pass: tree dedispersion and boxcar detection, which give triggers."""
