"""OpenAI, and the servers that speak its API."""

import re
from typing import Any, get_args

import openai
from openai.types.shared import ChatModel, ResponsesModel

from kernelgym.errors import UsageError
from kernelgym.generate.episode import Message
from kernelgym.generate.model import ProviderError
from kernelgym.generate.providers.base import PLACEHOLDER_KEY, ApiModel, Draft
from kernelgym.generate.providers.endpoint import read_key

_OPENAI_NAME = re.compile(r"gpt-(?!oss)|o\d|chatgpt-|ft:")
_SERVER_GAVE_UP = ("abort", "error", "insufficient_system_resource")


class _OpenAI(ApiModel):
    sdk = openai
    key_variable = "OPENAI_API_KEY"

    def _connect(self, **options: Any) -> openai.OpenAI:
        key = read_key(self.key_variable)
        if not key and self.endpoint.url is None:
            raise UsageError(f"{self.key_variable} is not set; for a server of your own, pass --base-url")
        return openai.OpenAI(api_key=key or PLACEHOLDER_KEY, **options)


class ChatCompletions(_OpenAI):
    def _open(self, messages: list[Message]) -> Any:
        # OpenAI's reasoning models refuse the old name of the limit; some other servers ignore the new one.
        own = self.endpoint.url is None or _OPENAI_NAME.match(self.name)
        settings = {
            "temperature": self.sampling.temperature,
            "max_completion_tokens" if own else "max_tokens": self.sampling.max_tokens,
            "reasoning_effort": self.sampling.reasoning_effort,
        }
        return self.client.chat.completions.create(
            model=self.name,
            messages=messages,
            stream=True,
            stream_options={"include_usage": True},
            **{name: value for name, value in settings.items() if value is not None},
        )

    def _take(self, event: Any, draft: Draft) -> None:
        if usage := event.usage:
            draft.count(
                input_tokens=usage.prompt_tokens,
                output_tokens=usage.completion_tokens,
                reasoning_tokens=getattr(usage.completion_tokens_details, "reasoning_tokens", None),
            )
        for choice in event.choices or ():
            if delta := choice.delta:
                reasoning = getattr(delta, "reasoning_content", None) or getattr(delta, "reasoning", None)
                draft.add(delta.content or delta.refusal, reasoning)
                draft.refused |= bool(delta.refusal)
            if choice.finish_reason in _SERVER_GAVE_UP:
                raise ProviderError(f"the server ended it with {choice.finish_reason!r}")
            draft.stop_reason = choice.finish_reason or draft.stop_reason


class Responses(_OpenAI):
    def _open(self, messages: list[Message]) -> Any:
        effort = self.sampling.reasoning_effort
        settings = {
            "temperature": self.sampling.temperature,
            "max_output_tokens": self.sampling.max_tokens,
            "reasoning": effort and {"effort": effort},
        }
        return self.client.responses.create(
            model=self.name,
            input=messages,
            stream=True,
            store=False,
            **{name: value for name, value in settings.items() if value is not None},
        )

    def _take(self, event: Any, draft: Draft) -> None:
        match event.type:
            case "response.output_text.delta" | "response.refusal.delta":
                draft.add(event.delta)
                draft.refused |= event.type == "response.refusal.delta"
            case "response.reasoning_text.delta" | "response.reasoning_summary_text.delta":
                draft.add(reasoning=event.delta)
            case "response.completed" | "response.incomplete":
                response = event.response
                draft.stop_reason = getattr(response.incomplete_details, "reason", None) or response.status
                if usage := response.usage:
                    draft.count(
                        input_tokens=usage.input_tokens,
                        output_tokens=usage.output_tokens,
                        reasoning_tokens=getattr(usage.output_tokens_details, "reasoning_tokens", None),
                    )
            case "response.failed":
                raise ProviderError(getattr(event.response.error, "message", "the response failed"))
            case "error":
                raise ProviderError(event.message)


def api_for(name: str) -> type[ApiModel]:
    """Chat Completions, which every server speaks, unless OpenAI offers the model only as Responses."""
    listed = {model for group in get_args(ResponsesModel) for model in get_args(group)} - set(
        get_args(ChatModel)
    )
    return Responses if name in listed or re.match(r"gpt-.*-(codex|pro)\b", name) else ChatCompletions
