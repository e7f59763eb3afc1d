"""The list of built-in extensions. A new algorithm is a file in this folder, its keys, and a line here."""

from argmax.agents.algorithms import bbf, c51, cql, dqfd, drq, imitation, munchausen, pqn, recurrent, spr
from argmax.agents.algorithms.bonuses.extension import Bonuses
from argmax.agents.algorithms.extension import Extension
from argmax.agents.algorithms.teams.extension import Teams

EXTENSIONS: tuple[type[Extension], ...] = (
    # Those that replace the target come first, since a later one may build on it.
    munchausen.MunchausenTargets,
    # The losses are added up in this order, so a change of it changes the last bits of every result.
    dqfd.OneStepReturns,
    cql.ConservativePenalty,
    dqfd.LargeMargin,
    imitation.Imitation,
    spr.FutureStepsInBatch,
    spr.SelfPredictiveRepresentations,
    c51.SupportCheck,
    c51.CrossEntropyPriorities,
    dqfd.PinnedDemonstrations,
    drq.ImageAugmentation,
    bbf.Resets,
    bbf.Annealing,
    Bonuses,
    # Those that change how a batch is sampled come last, since they rework the columns that the others declare.
    recurrent.SequenceReplay,
    pqn.Rollouts,
    Teams,
)
