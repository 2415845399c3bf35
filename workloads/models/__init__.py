"""Small models in plain torch, trained and run for inference, eagerly and compiled."""
