"""Search-mode PSRFITS."""
