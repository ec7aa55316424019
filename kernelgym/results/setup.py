"""What a run was run on: the facts that decide whether two runs' figures compare."""


def model_label(model: str) -> str:
    return "baseline (rule-based, not an LLM)" if model == "baseline" else model
