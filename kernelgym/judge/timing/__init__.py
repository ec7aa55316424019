"""Times and meters a correct candidate against eager, trusting nothing that its runner says.

The two take turns at the same batches of calls, each paused while the other runs. A batch's inputs are
revealed as the judge's clock starts, and a receipt from every call must be back before it stops. The runner's
own times count only as far as that clock and the device's ceilings bear them out. See docs/measuring.md.
"""

from kernelgym.judge.timing.measurement import measure
from kernelgym.judge.timing.settings import Unmeasured

__all__ = ["Unmeasured", "measure"]
