"""Simulated rooms: their description, their sound, the ground truth, and scores against it."""
