"""Recording a call of a QNode on arrays, so that later calls need no PennyLane."""
