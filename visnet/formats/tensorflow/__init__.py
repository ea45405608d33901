"""TensorFlow's graph formats, read without TensorFlow: SavedModel, GraphDef, TFLite and TensorFlow.js."""
