"""Power sensors, and the windows that turn their readings into joules per call.

`discovery` finds the machine's sensors, each behind the interface in `sensor`. A `Sampler` polls one from a
thread of the judge's, and `windows` brackets work between two of its updates. Nothing here imports torch.
"""
