"""The `cnn` host: an encoder that is small enough to learn with the policy, and an MLP as its expert."""
