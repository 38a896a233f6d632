"""Operations that only move elements: gathers, concatenation, padding and broadcasting."""
