//! Serves cluster-autoscaler's `externalgrpc` protocol.
