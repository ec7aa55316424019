"""Anthropic's Messages API."""

from typing import Any

import anthropic

from kernelgym.errors import UsageError
from kernelgym.generate.episode import Message
from kernelgym.generate.providers.base import PLACEHOLDER_KEY, ApiModel, Draft
from kernelgym.generate.providers.endpoint import read_key


class Messages(ApiModel):
    sdk = anthropic
    key_variable = "ANTHROPIC_API_KEY"

    def _connect(self, **options: Any) -> anthropic.Anthropic:
        if key := read_key(self.key_variable):
            return anthropic.Anthropic(api_key=key, **options)
        if token := read_key("ANTHROPIC_AUTH_TOKEN"):
            return anthropic.Anthropic(auth_token=token, **options)
        if self.endpoint.url is None:
            raise UsageError(f"{self.key_variable} is not set")
        return anthropic.Anthropic(api_key=PLACEHOLDER_KEY, **options)

    def _open(self, messages: list[Message]) -> Any:
        # As body fields, which every SDK version passes on: new ones lack `temperature`, old ones the others.
        settings: dict[str, object] = {}
        if self.sampling.temperature is not None:
            settings["temperature"] = self.sampling.temperature
        if (effort := self.sampling.reasoning_effort) == "none":
            settings["thinking"] = {"type": "disabled"}
        elif effort:
            settings |= {"thinking": {"type": "adaptive"}, "output_config": {"effort": effort}}
        return self.client.messages.create(
            model=self.name,
            messages=messages,
            max_tokens=self.sampling.max_tokens,
            stream=True,
            extra_body=settings,
        )

    def _take(self, event: Any, draft: Draft) -> None:
        match event.type:
            case "message_start":
                _count(event.message.usage, draft)
            case "content_block_delta" if event.delta.type == "text_delta":
                draft.add(event.delta.text)
            case "content_block_delta" if event.delta.type == "thinking_delta":
                draft.add(reasoning=event.delta.thinking)
            case "message_delta":
                draft.stop_reason = event.delta.stop_reason or draft.stop_reason
                _count(event.usage, draft)


def _count(usage: Any, draft: Draft) -> None:
    """The counts are cumulative, and `input_tokens` leaves out the cached ones."""
    if usage is None:
        return
    cached = (usage.cache_creation_input_tokens or 0) + (usage.cache_read_input_tokens or 0)
    draft.count(
        input_tokens=None if usage.input_tokens is None else usage.input_tokens + cached,
        output_tokens=usage.output_tokens,
        reasoning_tokens=getattr(getattr(usage, "output_tokens_details", None), "thinking_tokens", None),
    )
