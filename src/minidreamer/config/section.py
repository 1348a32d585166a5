"""A table of settings, and the parts that own them."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, model_validator


class Need(NamedTuple):
    """What another setting of the same table must be."""

    key: str
    words: str
    test: Callable[[Any], bool]
    otherwise: Needs = ()  # which would do as well

    def is_met_in(self, section: Section) -> bool:
        return self.test(getattr(section, self.key)) or any(
            x.is_met_in(section) for x in self.otherwise
        )

    def within(self, table: str) -> Need:
        others = tuple(need.within(table) for need in self.otherwise)
        return self._replace(key=f"{table}.{self.key}", otherwise=others)

    def __str__(self) -> str:
        return " or ".join([f"{self.key} {self.words}", *map(str, self.otherwise)])


type Needs = tuple[Need, ...]  # Add them to need both.


def one_of(key: str, *kinds: str) -> Needs:
    return (Need(key, "= " + " or ".join(map(repr, kinds)), kinds.__contains__),)


def above(key: str, least: int) -> Needs:
    return (Need(key, f"above {least}", lambda value: value > least),)


def is_on(key: str) -> Needs:
    return (Need(key, "= true", bool),)


def either(first: Needs, second: Needs) -> Needs:
    return tuple(need._replace(otherwise=second) for need in first)


class Section(BaseModel):
    """Each field's docstring is its entry in the manual.

    A part of the agent is a section that `needs` some choice. A table inherits from its parts, so
    its keys stay flat, and a key is in use only while the part that owns it is chosen.
    """

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        ser_json_inf_nan="constants",  # An argument of the user's own class may be infinite.
        defer_build=True,  # A part is never validated alone.
    )
    needs: ClassVar[Needs] = ()

    @classmethod
    @functools.cache
    def needs_of(cls, name: str) -> Needs:
        parts = [part for part in cls.mro() if issubclass(part, Section)]
        owner = [part for part in parts if name in part.model_fields][-1]
        return tuple(vars(owner).get("needs", ()))

    def unused(self) -> Iterator[tuple[str, Need]]:
        """The dotted keys whose part is not chosen, each with what it would need."""
        for name, value in self:
            if need := self._lacks(name):
                yield name, need
            elif isinstance(value, Section):
                for key, need in value.unused():
                    yield f"{name}.{key}", need.within(name)

    def uses(self, name: str) -> bool:
        return not self._lacks(name)

    def _lacks(self, name: str) -> Need | None:
        return next((x for x in self.needs_of(name) if not x.is_met_in(self)), None)

    @model_validator(mode="after")
    def _unused_keys_keep_their_defaults(self) -> Self:
        fields = type(self).model_fields.items()
        vars(self).update(
            {k: x.get_default(call_default_factory=True) for k, x in fields if self._lacks(k)}
        )
        return self
