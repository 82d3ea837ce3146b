"""The readers: whatever the user brings becomes checked, labelled arrays."""
