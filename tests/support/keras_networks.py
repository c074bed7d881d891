"""Convert Keras networks with random weights: `python keras_networks.py FOLDER`.

It runs on its own, since TensorFlow may be in another environment.
"""

import sys
from pathlib import Path

PACKAGE = "tensorflow-cpu==2.20.0"
NETWORKS = {
    "mobilenet_v2": ("int8", "int16"),
    "mobilenet_v3": ("int8", "hybrid"),
    "unet": ("float", "int8", "int16", "hybrid"),
    "transformer": ("float", "int8", "hybrid"),  # LiteRT cannot run its int16 form.
    "recurrent": ("float", "hybrid"),
}


def unet(keras):
    layers, image = keras.layers, keras.Input((32, 32, 3))
    fine = layers.LeakyReLU(0.1)(layers.Conv2D(16, 3, padding="same")(image))
    x = layers.SeparableConv2D(128, 3, padding="same", activation="swish")(layers.MaxPool2D()(fine))
    x = layers.Conv2D(32, 3, padding="same", dilation_rate=2, activation="relu")(x)
    up = layers.Conv2DTranspose(16, 3, 2, "same", activation="tanh")(x)
    smooth = layers.UpSampling2D(4, interpolation="bilinear")(layers.AveragePooling2D(2)(x))
    x = layers.Concatenate()([fine - up, smooth, layers.UpSampling2D()(x)])
    return keras.Model(image, layers.Conv2D(4, 1, activation="softmax")(x))


def transformer(keras):
    layers, tokens = keras.layers, keras.Input((12, 48))
    x = layers.LayerNormalization()(tokens + layers.MultiHeadAttention(4, 12)(tokens, tokens))
    x = x + layers.Dense(48)(layers.Dense(96, activation="gelu")(x))
    x = layers.Conv1D(32, 3, padding="causal", activation="sigmoid")(x)
    return keras.Model(tokens, layers.Dense(5)(layers.GlobalAveragePooling1D()(x)))


def recurrent(keras):
    layers, steps = keras.layers, keras.Input((7, 40), batch_size=1)
    x = layers.Bidirectional(layers.LSTM(32, return_sequences=True))(steps)
    return keras.Model(steps, layers.Dense(3)(layers.GRU(32)(x)))


def mobilenet_v2(keras):
    return keras.applications.MobileNetV2((64, 64, 3), 0.35, weights=None, classes=10)


def mobilenet_v3(keras):
    return keras.applications.MobileNetV3Small(
        (64, 64, 3), weights=None, classes=10, include_preprocessing=False
    )


def main(folder):
    import keras
    import numpy as np
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    keras.utils.set_random_seed(0)
    for name, kinds in NETWORKS.items():
        model = globals()[name](keras)
        samples = np.random.default_rng(0).random((8, *model.input_shape[1:]), np.float32)
        for layer in model.layers:  # With its first statistics, a deep network's signal dies out.
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.momentum = 0
        if name.startswith("mobilenet"):
            model(samples, training=True)
        traced = tf.function(model).get_concrete_function(tf.TensorSpec(model.input_shape))
        frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False)
        for kind in kinds:
            converter = tf.lite.TFLiteConverter.from_concrete_functions([frozen])
            if kind != "float":
                converter.optimizations = [tf.lite.Optimize.DEFAULT]
            if kind.startswith("int"):
                converter.representative_dataset = lambda samples=samples: (
                    [x[None]] for x in samples
                )
            if kind == "int16":
                wide = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
                converter.target_spec.supported_ops = [wide, tf.lite.OpsSet.TFLITE_BUILTINS]
            (folder / f"{name}-{kind}.tflite").write_bytes(converter.convert())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
