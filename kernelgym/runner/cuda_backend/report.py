"""A build's report, cut to what a record holds."""

from kernelgym.schema.record import Build


def make_build(kernel: str, arch: str, error: str | None = None, **figures: int) -> Build:
    return Build(kernel=kernel[:1000], arch=arch, error=error and error[:2000], **figures)
