"""The base of every mapping in a space file."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _leave_out_empty_keys(cls, data: Any) -> Any:
        """Drops keys with no value, and optional keys set to `none`, so that they take their defaults.

        `scheduler` is the exception: there it means no scheduler.
        """
        if not isinstance(data, dict):
            return data

        def empty(key: str, value: Any) -> bool:
            field = cls.model_fields.get(key) if key != "scheduler" else None
            return field is not None and (value is None or (value == "none" and field.default is None))

        return {key: value for key, value in data.items() if not empty(key, value)}
