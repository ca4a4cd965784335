from attacks.catalogue import Scores, attack
from attacks.evidence import Evidence
from attacks.gradients.options import WHITE_BOX_PAPER, LayerOptions


@attack("gradient-norm", paper=WHITE_BOX_PAPER, access="weights", needs=("true-labels",))
def gradient_norm(evidence: Evidence, options: LayerOptions) -> Scores:
    """Training drives a member's gradient toward 0. The score is minus the log of the loss gradient's length."""
    from attacks.gradients.per_record import log_loss_norms

    network = evidence.signals.network(evidence.latest)
    names = options.chosen(network.parameters)
    signals = evidence.signals
    norms = signals.remembered(
        ["gradient norms", *names], lambda: log_loss_norms(network, signals.corpus(), evidence.positions, names)
    )
    return Scores(-norms)
