"""Rules, which map expression to scores, and decision rules, which map scores to a call."""
