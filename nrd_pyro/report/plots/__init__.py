"""The pictures, drawn from a `Fitted`. `nrd_pyro.plots` is their public face."""
