"""The claims that are judged come from these papers."""

from typing import NamedTuple


class Paper(NamedTuple):
    """A paper has its own `page`, and the table of verdicts cites it as `short`."""

    page: str
    short: str
    title: str
    introduction: str


META_TRANSFER = Paper(
    "meta-transfer",
    "Bengio 2020",
    "The meta-transfer objective",
    'Bengio, Deleu, Rahaman, Ke, Lachapelle, Bilaniuk, Goyal and Pal, "A Meta-Transfer Objective '
    'for Learning to Disentangle Causal Mechanisms", ICLR 2020. They published two repositories: '
    "`CausalOptimizationAnon`, and a later one that is named after the paper.",
)
SDI = Paper(
    "sdi",
    "Ke 2019",
    "SDI",
    'Ke, Bilaniuk, Goyal, Bauer, Larochelle, Pal and Bengio, "Learning Neural Causal Models from '
    'Unknown Interventions", 2019. Their code is `nke001/causal_learning_unknown_interventions`.',
)
ENCO = Paper(
    "enco",
    "Lippe 2022",
    "ENCO",
    'Lippe, Cohen and Gavves, "Efficient Neural Causal Discovery without Acyclicity Constraints", '
    "ICLR 2022. Their code is `phlippe/ENCO`.",
)
GRAN_DAG = Paper(
    "gran-dag",
    "Lachapelle 2020",
    "GraN-DAG and its rivals",
    'Lachapelle, Brouillard, Deleu and Lacoste-Julien, "Gradient-Based Neural DAG Learning", ICLR '
    "2020. Their code is `kurowasan/GraN-DAG`.",
)
NOTEARS = Paper(
    "notears",
    "Zheng 2018",
    "NOTEARS",
    'Zheng, Aragam, Ravikumar and Xing, "DAGs with NO TEARS: Continuous Optimization for Structure '
    'Learning", NeurIPS 2018. Their code is `xunzheng/notears`.',
)
IRM = Paper(
    "irm",
    "Arjovsky 2019",
    "IRM and REx",
    'Arjovsky, Bottou, Gulrajani and Lopez-Paz, "Invariant Risk Minimization", 2019, with the code '
    "`facebookresearch/InvariantRiskMinimization`. REx is from Krueger et al., "
    '"Out-of-Distribution Generalization via Risk Extrapolation", ICML 2021, which uses the same '
    "benchmark.",
)
SEPARATING_SETS = Paper(
    "separating-sets",
    "Magliacane 2018",
    "Separating sets",
    'Magliacane, van Ommen, Claassen, Bongers, Versteeg and Mooij, "Domain Adaptation by Using '
    'Causal Inference to Predict Invariant Conditional Distributions", NeurIPS 2018. Their code is '
    "`caus-am/dom_adapt`.",
)
OURS = Paper(
    "ours",
    "ours",
    "Our own methods and controls",
    "These claims are ours, or are questions that we put to a simple baseline. No paper makes "
    "them, so there is no other code to differ from.",
)
