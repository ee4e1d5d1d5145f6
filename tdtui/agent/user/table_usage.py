"""How a user's function uses its table: in place, through its result, or as if it were a dict.

The answer is read from the function's source, and never from one call. An update in place may
change nothing in some call, and its result, such as the TD error, must then still be ignored.
"""

import ast
import dis
import inspect
import textwrap
from collections.abc import Iterator
from types import FunctionType

from tdtui.agent.digests import get_nonlocal_values, is_helper_function, walk_code
from tdtui.agent.user.interface import Interface
from tdtui.agent.user.signatures import RECORDER_HINT, format_location, resolve_parameters
from tdtui.errors import InputError

_COPYING_CALLS = ("copy", "deepcopy", "array", "astype", "tolist")
_REDUCING_CALLS = ("max", "amax", "min", "sum", "mean", "dot", "argmax", "float", "len")
_MODIFYING_CALLS = ("at", "put", "putmask", "copyto", "fill", "itemset", "setitem", "__setitem__")
# What replaces a call of a dict's method on the array {0}.
_DICT_METHODS = {
    "get": "{0}[{key}]",
    "setdefault": "{0}[{key}]",
    "values": "{0}",
    "keys": "range(len({0}))",
    "items": "enumerate({0})",
}


def check_table_usage(
    function: FunctionType, source: str, interface: Interface, filename: str
) -> None:
    """Raise InputError, naming `filename`, if `function` needs a dict or a global as its table.

    `source` is the text of the file that defines `function`, or "" if that is unknown.
    """
    location = f"{format_location(function, filename)}: {function.__name__}"
    table_name = interface.find_parameter("q", "v")
    if table_name is None:
        global_tables = resolve_parameters(get_nonlocal_values(function), ("q", "v"))
        if global_tables and interface.choose is None:
            name = next(iter(global_tables))
            raise InputError(
                f"{location} uses the global table {name}. Add {name} to its parameters.\n"
                + RECORDER_HINT.format(table=name)
            )
    elif definition := _parse_definition(function, source):
        state_names = {interface.find_parameter(name) for name in ("state", "action", "next_state")}
        if changes := sorted(set(_list_dict_changes(definition, table_name, state_names))):
            lines = [
                f"{location} uses {table_name} as a dict, but it is a NumPy array.",
                "Every entry exists from the start, so make these changes:",
                *(f"    line {line_number}: {change}" for line_number, change in changes),
                RECORDER_HINT.format(table=table_name),
            ]
            raise InputError("\n".join(lines))


def wrap_returning_function(
    function: FunctionType, source: str, interface: Interface
) -> FunctionType:
    """Return `function`, or a wrapper that stores its result if it cannot modify its table.

    The result is a new table, or the new value of the visited entry. `source` is the text of the
    file that defines `function`, or "" if that is unknown.
    """
    assignment = _find_result_assignment(function, source, interface)
    if assignment is None:
        return function
    arguments = ", ".join(f"{name}={name}" for name in interface.update)
    body = assignment.format(result=f"_function({arguments})")
    text = f"def update({', '.join(interface.update)}): {body}"
    module = ast.increment_lineno(ast.parse(text), function.__code__.co_firstlineno - 1)
    namespace = {"_function": function}
    exec(compile(module, function.__code__.co_filename, "exec"), namespace)
    return namespace["update"]


def _find_result_assignment(
    function: FunctionType, source: str, interface: Interface
) -> str | None:
    """Return the statement that stores the `{result}` of `function`, or None to ignore it."""
    table_name = interface.find_parameter("q", "v")
    definition = _parse_definition(function, source)
    if table_name is None or definition is None:
        return None
    results = [node.value for node in _walk_scope(definition) if isinstance(node, ast.Return)]
    index_arguments = ["state"] if interface.find_parameter("v") else ["state", "action"]
    flow = _TableFlow(table_name, len(index_arguments), function)
    if not results or any(map(flow.may_modify_table, definition.body)):
        return None
    if all(map(flow.is_whole_table, results)):
        return f"{table_name}[:] = {{result}}"
    if interface.tables:  # the function's work may be to change those
        return None
    first_items = [node.elts[0] for node in results if isinstance(node, ast.Tuple) and node.elts]
    if len(first_items) == len(results) and all(map(flow.is_whole_table, first_items)):
        return f"{table_name}[:] = {{result}}[0]"
    indices = list(filter(None, map(interface.find_parameter, index_arguments)))
    if len(indices) < len(index_arguments) or not all(map(_may_be_value, results)):
        return None
    return f"{table_name}[{', '.join(indices)}] = {{result}}"


def _may_be_value(node: ast.expr | None) -> bool:
    return node is not None and not isinstance(node, ast.Constant | ast.Tuple | ast.Dict)


class _TableFlow:
    """Tracks which variables of a function may refer to its table. In doubt, a variable does."""

    def __init__(self, table_name: str, axis_count: int, function: FunctionType) -> None:
        self._table_name = table_name
        self._axis_count = axis_count
        self._views = {table_name}  # the variables that may share memory with the table
        self._whole_tables = {table_name}  # those that hold the table, or a copy of all of it
        self._writing_helpers = {
            name for name, value in get_nonlocal_values(function).items() if _may_write(value, ())
        }

    def may_modify_table(self, statement: ast.stmt) -> bool:
        """Return whether `statement` may modify the table. Pass the body's statements in order."""
        view_count = 0
        while view_count != len(self._views):  # a loop may pass a view to an earlier line
            view_count = len(self._views)
            for node in ast.walk(statement):
                self._record_assignment(node)
        if any(map(self._is_modification, ast.walk(statement))):
            return True
        if isinstance(statement, ast.Assign) and not self._is_view(statement.value):
            self._views -= set(map(ast.unparse, statement.targets))  # as in `q = q.copy()`
        return False

    def is_whole_table(self, node: ast.AST | None) -> bool:
        """Return whether the expression `node` has the shape of the table."""
        match node:
            case ast.Name(id=name):
                return name in self._whole_tables
            case ast.BinOp(left=left, right=right):
                return self.is_whole_table(left) or self.is_whole_table(right)
            case ast.Call() if _get_callee_name(node) in (*_COPYING_CALLS, "asarray"):
                return any(map(self.is_whole_table, _list_operands(node)))
            case ast.ListComp(generators=[generator], elt=row):  # `[row[:] for row in q]`
                return self.is_whole_table(generator.iter) and not isinstance(row, ast.Name)
        return False

    def _record_assignment(self, node: ast.AST) -> None:
        match node:
            case ast.Assign(targets=targets, value=value):
                pass
            case (
                ast.AnnAssign(target=target, value=ast.expr() as value)
                | ast.NamedExpr(target=target, value=value)
                | ast.For(target=target, iter=value)
            ):
                targets = [target]
            case _:
                return
        names = {
            child.id
            for target in targets
            for child in ast.walk(target)
            if isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store)
        }
        if self._is_view(value) and not self._is_entry(value):
            self._views |= names
        if self.is_whole_table(value) and not isinstance(node, ast.For):
            self._whole_tables |= names

    def _is_entry(self, node: ast.AST) -> bool:
        """Return whether `node` indexes every axis of the table, which gives a number."""
        indices: list[ast.expr] = []
        while isinstance(node, ast.Subscript):
            indices += node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
            node = node.value
        names = [index for index in indices if isinstance(index, ast.Name)]
        return ast.unparse(node) == self._table_name and len(names) == self._axis_count

    def _is_view(self, node: ast.AST) -> bool:
        match node:
            case ast.Name(id=name):
                return name in self._views
            case ast.Subscript(value=owner) | ast.Attribute(value=owner, attr="T" | "flat"):
                return self._is_view(owner)
            case ast.Call():
                is_new_object = _get_callee_name(node) in (*_COPYING_CALLS, *_REDUCING_CALLS)
                return not is_new_object and any(map(self._is_view, _list_operands(node)))
            case ast.IfExp() | ast.Tuple() | ast.List() | ast.Dict() | ast.BoolOp():
                return any(map(self._is_view, ast.iter_child_nodes(node)))
        return False

    def _is_modification(self, node: ast.AST) -> bool:
        match node:
            case ast.Subscript(ctx=ast.Store()) | ast.FunctionDef() | ast.Global():
                return not isinstance(node, ast.Subscript) or self._is_view(node)
            case ast.AugAssign(target=target) | ast.keyword(arg="out", value=target):
                return self._is_view(target)
            case ast.Call() if any(map(self._is_view, _list_operands(node))):
                root_name = ast.unparse(node.func).partition(".")[0]
                is_numpy_write = _get_callee_name(node) in _MODIFYING_CALLS
                return is_numpy_write or root_name in self._writing_helpers
        return False


def _may_write(value: object, callers: tuple[object, ...]) -> bool:
    """Return whether a call of the global `value`, or of an attribute, may modify an argument."""
    if not isinstance(value, FunctionType) or not is_helper_function(value):
        module_name = value.__name__ if inspect.ismodule(value) else type(value).__module__
        is_library = module_name.partition(".")[0] in ("numpy", "math", "copy", "builtins")
        return not is_library or inspect.isclass(value)
    if value in callers:
        return False
    for code in walk_code(value.__code__):
        for instruction in dis.get_instructions(code):
            is_in_place = instruction.opname == "BINARY_OP" and instruction.argrepr.endswith("=")
            if is_in_place or instruction.opname in ("STORE_SUBSCR", "STORE_SLICE"):
                return True
        if set(code.co_names) & set(_MODIFYING_CALLS):
            return True
    helpers = get_nonlocal_values(value).values()
    return any(_may_write(helper, (*callers, value)) for helper in helpers)


def _get_callee_name(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


def _list_operands(call: ast.Call) -> list[ast.expr]:
    """Return the arguments of `call`, and the object whose method it calls."""
    operands = [*call.args, *(keyword.value for keyword in call.keywords)]
    if isinstance(call.func, ast.Attribute):
        operands.append(call.func.value)
    return operands


def _walk_scope(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the descendants of `node`, except those inside nested functions."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, ast.FunctionDef):
            yield from _walk_scope(child)


def _parse_definition(function: FunctionType, source: str) -> ast.FunctionDef | None:
    """Return the syntax tree of `function`, or None if its source is not available."""
    code = function.__code__
    try:
        if source:
            module = ast.parse(source)
        else:
            module = ast.parse(textwrap.dedent(inspect.getsource(code)))
            ast.increment_lineno(module, code.co_firstlineno - 1)
    except (OSError, SyntaxError):
        return None
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            if first_line == code.co_firstlineno:
                return node
    return None


def _list_dict_changes(
    definition: ast.FunctionDef, table_name: str, key_names: set[str | None]
) -> Iterator[tuple[int, str]]:
    """Yield the line number and the fix of each use of `table_name` that needs a dict.

    `key_names` are the parameters that hold a state or an action.
    """

    def is_table_or_row(node: ast.expr) -> bool:
        return ast.unparse(node).partition("[")[0].partition(".get(")[0] == table_name

    def has_key(node: ast.expr) -> bool:
        parts = node.elts if isinstance(node, ast.Tuple) else [node]
        return any(ast.unparse(part) in key_names for part in parts)

    for node in ast.walk(definition):
        match node:
            case ast.Call(func=ast.Attribute(value=owner, attr=method), args=arguments) if (
                method in _DICT_METHODS and is_table_or_row(owner)
            ):
                key = ast.unparse(arguments[0]) if arguments else ""
                if arguments and isinstance(arguments[0], ast.Tuple):
                    key = key[1:-1]
                replacement = _DICT_METHODS[method].format(ast.unparse(owner), key=key)
                yield owner.lineno, f"{ast.unparse(node)}  ->  {replacement}"
            case ast.Compare(
                left=left, ops=[ast.In() | ast.NotIn() as test], comparators=[owner]
            ) if has_key(left) and is_table_or_row(owner):
                is_true = isinstance(test, ast.In)
                yield left.lineno, f"{ast.unparse(node)}  ->  {is_true}"
