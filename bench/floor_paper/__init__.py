"""The experiments of Lazic et al., Data center cooling using model-predictive control (NeurIPS 2018), on the twin."""
