"""The wide network, which extends the paper's, and the samplers that fit it."""
