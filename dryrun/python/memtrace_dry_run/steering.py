"""Judges whether a made-up value, read back from the card, could change what the program allocates.

Nearly every job prints its loss and counts its correct answers, and doubting those lines would bury the ones that
matter. So the value is followed by name through the user's file. Where that is in doubt, the answer is yes.
"""

from __future__ import annotations

import ast
import functools
import re

from . import own_code
from .own_code import name_of

_READS = {"item", "tolist", "cpu", "numpy", "to", "float", "int", "bool"}
# A value that goes into one of these is shown or saved, and comes no further.
_OUTPUT = re.compile(
    r"p?print.*|log_.*|info|debug|warn(ing)?|error|write.*|format|str|repr|add_scalars?|set_(postfix|description).*"
    r"|save.*|dumps?|plot|is(nan|inf|finite)|len"
)
_COLLECTS = {"append", "extend", "add", "update", "insert", "setdefault"}
# These pass a number on without deciding anything by it.
_ARITHMETIC = _READS | {"abs", "array", "cat", "detach", "dict", "exp", "list", "log", "max", "mean", "min", "round"}
_ARITHMETIC |= {"sqrt", "stack", "sum"}
# These turn floats into counts and choices.
_ROUNDS = {"bool", "ceil", "floor", "int", "long"}
_DECIDES = re.compile(r"arg.*|sort.*|topk|where|nonzero|unique|any|all|nms|[gl][te]|eq|ne")


def is_only_output() -> bool:
    """Whether torch is printing or saving a tensor."""
    ends = ("/torch/_tensor_str.py", "/torch/serialization.py", "/safetensors/torch.py")
    return any(frame.f_code.co_filename.endswith(ends) for frame in own_code.frames())


def could_steer(is_float: bool) -> bool:
    """For the value that the job is reading right now."""
    reader = next((frame for frame in own_code.frames() if not frame.f_code.co_filename.endswith("/_tensor.py")), None)
    if reader is None or is_only_output():
        return False
    if not own_code.is_own(reader.f_code.co_filename):
        return not is_float  # Libraries read floats to log them, and integers to act on them.
    return _steers(reader.f_code.co_filename, reader.f_lineno, is_float)


@functools.cache
def _steers(file: str, line: int, is_float: bool) -> bool:
    tree = own_code.parse(file)
    return not is_float if tree is None else _Flow(tree).steers(line, is_float)


class _Flow:
    def __init__(self, tree: ast.Module) -> None:
        self._nodes = list(ast.walk(tree))
        self._parents = {child: node for node in self._nodes for child in ast.iter_child_nodes(node)}
        self._functions = {node.name: node for node in self._nodes if isinstance(node, ast.FunctionDef)}
        self._pending: list[tuple[ast.AST, bool]] = []
        self._followed: set[tuple[str, ast.AST | None, bool]] = set()

    def steers(self, line: int, is_float: bool) -> bool:
        here = [node for node in self._nodes if isinstance(node, ast.expr) and self._spans(node, line)]
        reads = [node for node in here if isinstance(node, ast.Call) and name_of(node) in _READS]
        # Otherwise the read is implied, as in `if done:`, and any name on the line may be the tensor.
        starts: list[ast.expr] = [*reads] or [node for node in here if isinstance(node, ast.Name)]
        self._pending = [(node, is_float and name_of(node) not in _ROUNDS) for node in starts]
        while self._pending:
            if self._step(*self._pending.pop()):
                return True
        return not starts and not is_float

    @staticmethod
    def _spans(node: ast.expr, line: int) -> bool:
        return node.lineno <= line <= (node.end_lineno or node.lineno)

    def _scope(self, node: ast.AST) -> ast.AST:
        while node in self._parents and not isinstance(node, ast.FunctionDef):
            node = self._parents[node]
        return node

    def _is_hidden(self, use: ast.Name, scope: ast.AST) -> bool:
        """Whether the name means a variable of an inner function there."""
        inner = self._scope(use)
        if inner is scope or any(isinstance(node, (ast.Global, ast.Nonlocal)) for node in ast.walk(inner)):
            return False
        return any(
            (isinstance(node, ast.arg) and node.arg == use.id)
            or (isinstance(node, ast.Name) and node.id == use.id and isinstance(node.ctx, ast.Store))
            for node in ast.walk(inner)
        )

    def _unpacked(self, returned: ast.Tuple, element: ast.AST) -> list[ast.AST] | None:
        """The targets that take this element of `return a, b`, if every caller unpacks the result."""
        name = getattr(self._scope(returned), "name", "")
        place = [each is element for each in returned.elts].index(True)
        targets: list[ast.AST] = []
        for call in (node for node in self._nodes if isinstance(node, ast.Call) and name_of(node) == name):
            (target, *others) = getattr(self._parents[call], "targets", [None])
            if others or not isinstance(target, ast.Tuple) or len(target.elts) != len(returned.elts):
                return None
            targets.append(target.elts[place])
        return targets or None

    def _follow(self, name: str, scope: ast.AST | None, is_float: bool) -> int:
        """Goes on at each use of a name within `scope`, or in the whole file. Returns how many there are."""
        places = self._nodes if scope is None else ast.walk(scope)
        uses = [node for node in places if isinstance(node, (ast.Name, ast.Attribute)) and name_of(node) == name]
        if scope is not None:
            uses = [use for use in uses if isinstance(use, ast.Name) and not self._is_hidden(use, scope)]
        if (name, scope, is_float) not in self._followed:
            self._followed.add((name, scope, is_float))
            self._pending += [(use, is_float) for use in uses if isinstance(use.ctx, ast.Load)]
        return len(uses)

    def _assign(self, target: ast.AST, is_float: bool) -> None:
        while isinstance(target, (ast.Subscript, ast.Starred)):
            target = target.value
        if isinstance(target, (ast.Tuple, ast.List)):
            for each in target.elts:
                self._assign(each, is_float)
            return
        scope = self._scope(target)
        is_local = isinstance(target, ast.Name) and not any(isinstance(node, ast.Global) for node in ast.walk(scope))
        self._follow(name_of(target), scope if is_local else None, is_float)

    def _step(self, node: ast.AST, is_float: bool) -> bool:
        """Follows the value of `node` one level outwards. True if it decides something there."""
        parent = self._parents[node]
        if isinstance(parent, (ast.FormattedValue, ast.Expr, ast.Assert, ast.Raise)):
            return False
        if isinstance(parent, ast.Compare) or node in (getattr(parent, "test", None), getattr(parent, "slice", None)):
            return True
        if isinstance(parent, (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.NamedExpr, ast.For, ast.comprehension)):
            for target in parent.targets if isinstance(parent, ast.Assign) else [parent.target]:
                self._assign(target, is_float)
            if not isinstance(parent, ast.NamedExpr):
                return isinstance(parent, (ast.For, ast.comprehension)) and not is_float
        elif isinstance(parent, (ast.Return, ast.Yield)):
            callers = self._follow(getattr(self._scope(parent), "name", ""), None, is_float)
            return callers == 0 and not is_float
        elif isinstance(parent, ast.Tuple) and isinstance(self._parents[parent], ast.Return):
            if targets := self._unpacked(parent, node):
                for each in targets:
                    self._assign(each, is_float)
                return False
        elif isinstance(parent, ast.Call):
            return self._call(parent, node, is_float)
        elif isinstance(parent, ast.stmt):
            return not is_float
        elif isinstance(parent, ast.BinOp):
            if isinstance(parent.left, ast.Constant) and isinstance(parent.left.value, str):
                return False
            repeats = isinstance(parent.left, (ast.List, ast.Tuple)) or isinstance(parent.right, (ast.List, ast.Tuple))
            if repeats and isinstance(parent.op, ast.Mult):
                return True
            is_float = is_float or isinstance(parent.op, ast.Div)
        if parent in self._parents:
            self._pending.append((parent, is_float))
        return False

    def _call(self, call: ast.Call, argument: ast.AST, is_float: bool) -> bool:
        name = name_of(call)
        is_argument = argument is not call.func
        if is_argument and name in self._functions:
            function = self._functions[name]
            parameters = [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]
            if isinstance(argument, ast.keyword) and argument.arg in parameters:
                parameters = [argument.arg]
            elif isinstance(argument, ast.expr) and isinstance(call.func, ast.Name) and not function.args.vararg:
                parameters = parameters[call.args.index(argument) :][:1]
            for parameter in parameters:
                self._follow(parameter, function, is_float)
            return False
        if _OUTPUT.fullmatch(name):
            return False
        if name in _COLLECTS and isinstance(call.func, ast.Attribute):
            self._assign(call.func.value, is_float)
            return False
        if name in _ROUNDS or (name == "round" and len(call.args) == 1):
            self._pending.append((call, False))
            return False
        if is_float and _DECIDES.fullmatch(name):
            return True
        if not is_float and name not in _ARITHMETIC and name not in self._functions:
            return True
        self._pending.append((call, is_float))
        return False
