"""The plain records that flow between the layers."""
