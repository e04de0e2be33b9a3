"""A call's path is its module's name in the tree, however the tree has changed."""

import gc
import random
import weakref

import pytest

import msgflux as mf
import msgflux.nn as nn
from tests.support import Witness


class Node(nn.Module):
    """Calls the modules that it is given, each from inside the one before."""

    def __init__(self):
        self.items, self.table, self.held = [], {}, nn.ModuleList()

    def forward(self, *chain):
        if chain:
            chain[0](*chain[1:])


def change(rng, root):
    """One change to one module. What it attaches may be new, shared, or make a cycle."""
    nodes = [one for one in root.modules() if isinstance(one, Node)]
    holder, other = rng.choice(nodes), rng.choice([Node(), Node(), rng.choice(nodes)])
    container, name = rng.choice([holder.items, holder.held]), rng.choice("abc")
    match rng.randrange(6):
        case 0 | 1:
            setattr(holder, name, rng.choice([other, [other], {"k": (other,)}]))
        case 2:
            setattr(holder, name, rng.choice([None, [1, 2]]))
        case 3:
            holder.held.insert(rng.randint(0, len(holder.held)), other)
        case 4 if holder.held:
            del holder.held[rng.randrange(len(holder.held))]
        case _ if not any(other is node for node in nodes):
            container.insert(rng.randint(0, len(container)), other)
            root(other)  # a change in place is noticed when the new module is called


@pytest.mark.parametrize("seed", range(40))
def test_paths_are_the_first_names_after_any_changes(seed):
    rng, root, witness = random.Random(seed), Node(), Witness()
    with mf.ExecutionContext(hooks=[witness]):
        for _ in range(25):
            for _ in range(rng.randint(1, 3)):
                change(rng, root)
            named = [(path, one) for path, one in root.named_modules() if isinstance(one, Node)]
            rng.shuffle(named)
            for path, module in named:
                root(module)
                assert witness.begun[-1].path == path


def test_a_large_tree_finds_what_is_put_straight_into_a_container():
    root = nn.Sequential(*(Node() for _ in range(300)))
    caller = Node()
    caller.tree = root

    def path_of(*chain):
        with mf.Tape() as tape:
            caller(*chain)
        return tape.entries[-1].path

    assert path_of(Node()) == path_of(Node()) == "Node"
    root[7].table["new"] = new = Node()
    assert path_of(root[7], new) == "tree.7.table.new"
    root[9].items.append(named := nn.Lambda(list))
    assert path_of(named) == "tree.9.items.0"
    root[280] = replacement = Node()
    assert path_of(replacement) == "tree.280"


@pytest.mark.usefixtures("no_collector")
def test_finding_paths_keeps_no_module_alive():
    root, shared = Node(), Node()
    root.old, root.shared = Node(), shared
    with mf.ExecutionContext(hooks=[mf.ForwardHooks()]):
        root(root.old, shared)
    old = weakref.ref(root.old)
    root.old = None
    assert old() is None
    root = weakref.ref(root)
    assert root() is None


def test_an_assignment_made_while_the_module_is_being_read_is_not_lost():
    class Assigns(dict):
        """Stands for another thread, which assigns at the worst moment."""

        def items(self):
            if not self:
                self["done"] = True
                root.a = late
            return super().items()

    root, late = Node(), Node()
    root.a = Assigns()
    with mf.Tape() as tape:
        root(), root(late)
    assert tape.entries[-1].path == "a"


def test_a_module_that_takes_the_place_and_the_id_of_a_freed_one_is_found():
    root = Node()
    root.items.append(Node())
    with mf.Tape() as tape:
        for _ in range(20):
            root(root.items[0])
            root.items[0] = None
            root.items[0] = Node()
    assert {entry.path for entry in tape.entries} == {"", "items.0"}


def test_a_tree_with_a_cycle_is_freed_after_it_was_watched():
    root = Node()
    root.items.append(child := Node())
    child.owner = root
    with mf.Tape():
        root(child)
    root, child = weakref.ref(root), None
    gc.collect()
    assert root() is None
