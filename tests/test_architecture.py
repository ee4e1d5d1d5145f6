"""Each layer imports only lower layers, and only the screen imports Textual."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

from textual.app import App
from textual.driver import Driver
from textual.screen import Screen

import tdtui

PACKAGE_DIRECTORY = Path(tdtui.__file__).parent
LAYERS = [
    *("errors", "text", "signals", "files", "aliases", "csv_reader", "mdp", "agent", "world"),
    *("gym", "analysis", "api", "lab", "render", "terminal", "ui", "cli"),
]


def parse_modules(*layers):
    """Return the syntax tree of each module in `layers`, by its dotted name."""
    trees = {}
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        parts = path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts
        if parts[1] in layers:
            trees[".".join(parts)] = ast.parse(path.read_text())
    return trees


def list_imports(tree):
    """Return the dotted names of the modules, and of the names in them, that `tree` imports."""
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return names


def find_importing_layers(library):
    return {
        module.split(".")[1]
        for module, tree in parse_modules(*LAYERS).items()
        if any(name.split(".")[0] == library for name in list_imports(tree))
    }


def test_layers_import_only_lower_layers():
    dependencies = {
        (module.split(".")[1], name.split(".")[1])
        for module, tree in parse_modules(*LAYERS).items()
        for name in list_imports(tree)
        if name.startswith("tdtui.")
    }
    assert len(dependencies) > 20
    upward_dependencies = [
        (importer, imported)
        for importer, imported in dependencies
        if LAYERS.index(imported) > LAYERS.index(importer)
    ]
    assert upward_dependencies == []


def test_core_imports_neither_textual_nor_rich():
    assert find_importing_layers("textual") == {"terminal", "ui"}
    assert find_importing_layers("rich") <= {"text", "render", "terminal", "ui", "cli"}


def test_screen_modules_have_no_import_cycle_even_for_types():
    trees = parse_modules("terminal", "ui")
    graph = {module: set(list_imports(tree)) for module, tree in trees.items()}
    assert len(list(TopologicalSorter(graph).static_order())) > len(graph) > 30


def test_only_textual_hooks_uses_private_textual_names():
    private_names = {"_driver", "_compositor", "_filters", "_batch_count", "_app"}
    for textual_class in (App, Screen, Driver):
        private_names |= {
            name for name in dir(textual_class) if name.startswith("_") and name[1] != "_"
        }

    def uses_private_name(tree):
        attributes = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
        imports_private_module = any(name.startswith("textual._") for name in list_imports(tree))
        return bool(attributes & private_names) or imports_private_module

    trees = parse_modules("terminal", "ui")
    modules = [module for module, tree in trees.items() if uses_private_name(tree)]
    assert modules == ["tdtui.terminal.textual_hooks"]


def test_widgets_and_dialogs_do_not_import_controller():
    for module, tree in parse_modules("ui").items():
        if module.split(".")[2] in ("widgets", "dialogs"):
            names = list_imports(tree)
            assert not [name for name in names if name.endswith(("Controller", "Commands"))]
