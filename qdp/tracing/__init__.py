"""Recording a call of a QNode on torch tensors, so that later calls need no PennyLane."""
