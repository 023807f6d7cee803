"""Laws: small networks of nodes that multiply powers, such as a·x/(k + x).

`tree.py` says what a law is, `search.py` finds candidates, and `model.py` is their Pyro model.
"""
