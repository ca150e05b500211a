"""Everything that a verifier needs from certbench. The built-in ones import nothing else."""

from certbench.adapters.contract import Deadline, Report, Verifier
from certbench.adapters.radius_search import ball_decider, search_radius
from certbench.errors import InputError, UnsupportedError
from certbench.garbage_collection import collector_paused
from certbench.judging.region_samples import region_samples
from certbench.judging.replay import replay
from certbench.network import functions, primitives
from certbench.network.builder import Builder, Constant, Variable, is_moderate
from certbench.network.checking import Probes, graph_of
from certbench.network.functions import Elementwise
from certbench.network.graph import Graph, Node
from certbench.network.lowering import NoBoundsError, append_network, final_softmax, may_narrow
from certbench.network.primitives import Array
from certbench.network.runtime import Runtime
from certbench.problem.answer import Answer, Statistics
from certbench.problem.arrays import Floats, Indices
from certbench.problem.ball import Ball
from certbench.problem.formula import And, Formula, Inequality, InputBounds, Or, Property
from certbench.problem.geometric import Geometric, Renderer, Step
from certbench.problem.labelled import Labelled
from certbench.problem.network import Network, Port
from certbench.problem.radius import Radius
from certbench.problem.requirement import ClassStays
from certbench.problem.sample import Sample
from certbench.problem.task import Prepared, Question, Task
from certbench.problem.verdict import Verdict

__all__ = [
    "And",
    "Answer",
    "Array",
    "Ball",
    "Builder",
    "ClassStays",
    "Constant",
    "Deadline",
    "Elementwise",
    "Floats",
    "Formula",
    "Geometric",
    "Graph",
    "Indices",
    "Inequality",
    "InputBounds",
    "InputError",
    "Labelled",
    "Network",
    "NoBoundsError",
    "Node",
    "Or",
    "Port",
    "Prepared",
    "Probes",
    "Property",
    "Question",
    "Radius",
    "Renderer",
    "Report",
    "Runtime",
    "Sample",
    "Statistics",
    "Step",
    "Task",
    "UnsupportedError",
    "Variable",
    "Verdict",
    "Verifier",
    "append_network",
    "ball_decider",
    "collector_paused",
    "final_softmax",
    "functions",
    "graph_of",
    "is_moderate",
    "may_narrow",
    "primitives",
    "region_samples",
    "replay",
    "search_radius",
]
