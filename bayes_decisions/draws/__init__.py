"""Whatever the user brings becomes checked, labelled draws."""
