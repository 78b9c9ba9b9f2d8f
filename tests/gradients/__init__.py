"""Tests of the gradients' references, budgets and cases, with honest and faulty backward passes in torch."""
