"""`so101`: a position-controlled SO-101 at the tabletop, drawn and shifted as that is. It needs no OpenGL."""
