"""The gc: survey, plan, act."""
