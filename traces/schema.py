"""TOML files checked against pydantic schemas, with errors that name the key and what is allowed."""

import difflib
import tomllib
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from coldaisle.traces.errors import InputError

MAX_TOML_BYTES = 4_000_000
# Marks a key that takes one value for every AHU, or a list with one each. The site checks the list's length.
PER_AHU = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])


def _choices(annotation: Any) -> dict[str, str]:
    """The words that a key of this type can take, by their lower-case spelling."""
    if get_origin(annotation) is Literal:
        return {word.lower(): word for word in get_args(annotation) if isinstance(word, str)}
    return {folded: word for part in get_args(annotation) for folded, word in _choices(part).items()}


class Section(BaseModel):
    """A frozen table of a TOML file. Keys and choices may be typed in any letter case; unknown keys are refused."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        if "format_version" in cls.model_fields:  # a newer file's keys would only confuse the message
            found, newest = table.get("format_version"), cls.model_fields["format_version"].default
            if isinstance(found, int) and found > newest:
                raise ValueError(f"has format {found}, and this release reads up to {newest}; upgrade coldaisle")
        annotations = {field.alias or name: field.annotation for name, field in cls.model_fields.items()}
        allowed = list(annotations)
        folded: dict[str, Any] = {}
        for key, value in table.items():
            name = key.strip().lower()
            if name not in allowed:
                guess = "".join(f" Did you mean '{near}'?" for near in difflib.get_close_matches(name, allowed, 1))
                raise ValueError(f"unknown key '{key}'.{guess} Allowed: {', '.join(allowed)}")
            if name in folded:
                raise ValueError(f"'{name}' is given twice; keep one")
            choices = _choices(annotations[name]) if isinstance(value, str) else {}
            folded[name] = choices.get(value.strip().lower(), value) if choices else value
        return folded


S = TypeVar("S", bound=Section)


def read_text(path: str | Path) -> str:
    """The text of a small configuration file."""
    try:
        if Path(path).stat().st_size > MAX_TOML_BYTES:
            raise InputError(f"{path}: over the limit of {MAX_TOML_BYTES // 10**6} MB for a TOML file; check the path")
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start} is not UTF-8 text; save the file as UTF-8") from None


def parse_toml(text: str, schema: type[S], origin: str | Path, context: Any = None) -> S:
    """Check TOML `text` against `schema`. `origin` names the file in errors; `context` goes to the validators."""
    try:
        return schema.model_validate(tomllib.loads(text), context=context)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{origin}: not valid TOML: {error}. Correct that line") from None
    except ValidationError as error:
        raise InputError(f"{origin}: {_first_fault(error)}") from None


def _first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in fault["loc"]).lstrip(".")
    message = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "missing":
        message = "is required; add it"
    elif fault["type"] != "value_error":
        message = f"{message.replace('Input should', 'should')}, not {str(fault['input'])[:60]!r}"
    return f"{place}: {message}" if place else message
