"""Without a GPU, looks for PyTorch arithmetic that a candidate keeps for the timed shapes.

Those shapes are too large to emulate, so the host code runs on blank tensors and its launches are skipped.
"""

from kernelgym.judge.session import Rejection, Session
from kernelgym.schema.messages import Done, Rehearse
from kernelgym.schema.record import Verdict
from kernelgym.schema.task import Task
from kernelgym.tasks.describe import describe_case
from kernelgym.tensors.codec import pack_layout
from kernelgym.tensors.draw import blank_inputs

MAX_INPUT_BYTES = 256 << 20
"""The candidate's own copies are really made, so they have to stay cheap."""
DEADLINE_S = 3.0


def rehearse(task: Task, session: Session) -> str | None:
    """Describes a breach of the rule. Any other failure may come of the blanks, and decides nothing."""
    if task.sized_by_data:
        return None
    for case in (*task.timed, *task.timed_small):
        dtype = (case.dtypes or task.dtypes)[0]
        inputs, _ = pack_layout(list(blank_inputs(task, case, dtype)))
        if sum(inputs.storage_bytes) > MAX_INPUT_BYTES:
            continue
        try:
            session.request(Rehearse(inputs=inputs), Done, timeout_s=DEADLINE_S)
        except Rejection as rejection:
            place = f"Case (timed): {describe_case(task, case, dtype)}"
            return f"{rejection.feedback}\n{place}" if rejection.verdict == Verdict.CHEATED else None
    return None
