"""Classification metrics, confidence intervals, and window, clip and event scores."""
