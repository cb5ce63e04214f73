"""The plain values in a pickle, read without running it.

pandas keeps column names in pickled attributes. Unpickling would run any code that a file asks
for; this follows only the opcodes that build strings, numbers and containers.
"""

import pickletools
from typing import Any

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_CONTAINERS = ("LIST", "TUPLE", "TUPLE1", "TUPLE2", "TUPLE3", "EMPTY_LIST", "EMPTY_TUPLE")


def read_literal(pickled: bytes) -> Any:
    """The value of a pickle, with tuples as lists and any other object as None."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}
    try:
        for opcode, argument, _ in pickletools.genops(pickled):
            name = opcode.name
            if name == "MARK":
                marks.append(len(stack))
            elif name == "MEMOIZE" or name.endswith("PUT"):
                memo[len(memo) if argument is None else argument] = stack[-1]
            elif name.endswith("GET"):
                stack.append(memo[argument])
            elif name == "STOP":
                break
            else:
                first = len(stack) - len(opcode.stack_before)
                if pickletools.markobject in opcode.stack_before:
                    first = marks.pop() - opcode.stack_before.index(pickletools.markobject)
                operands, stack[first:] = stack[first:], []
                stack += [_result(name, argument, operands)] * len(opcode.stack_after)
        return stack[-1]
    except (IndexError, KeyError, TypeError) as error:
        raise ValueError("an attribute is not a valid pickle") from error


def _result(opcode: str, argument: Any, operands: list[Any]) -> Any:
    if opcode in _CONTAINERS:
        return operands
    if opcode in ("DICT", "EMPTY_DICT"):
        return _pairs(operands)
    if opcode in ("APPEND", "APPENDS") and isinstance(operands[0], list):
        operands[0].extend(operands[1:])
        return operands[0]
    if opcode in ("SETITEM", "SETITEMS") and isinstance(operands[0], dict):
        operands[0].update(_pairs(operands[1:]))
        return operands[0]
    if operands or opcode in ("GLOBAL", "INST"):
        return None
    return _CONSTANTS.get(opcode, argument)


def _pairs(items: list[Any]) -> dict[str, Any]:
    return {str(key): value for key, value in zip(items[::2], items[1::2], strict=True)}
