"""The joint criterion and its terms."""
