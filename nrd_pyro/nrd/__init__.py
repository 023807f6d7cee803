"""Lawrence's Node Relevance Determination. Read these four files beside the paper, in order.

    priors.py   which precisions govern each weight
    model.py    the network, as a Pyro model
    guide.py    Gaussian weights and Gamma precisions, and their conjugate updates
    select.py   the removal of the node of lowest γ, for as long as the bound rises

The rest lies beneath them. `sweep/` is the bound in closed form, and `moves/` makes the networks
that a search tries.
"""
