"""Adapters around the real classes of five foundation models. Each is imported only when it is asked for."""
