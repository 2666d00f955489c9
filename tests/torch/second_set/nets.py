from torch import nn


def mlp(inputs, outputs, width=256, depth=3):
    layers = []
    for _ in range(depth):
        layers += [nn.Linear(inputs, width), nn.LayerNorm(width), nn.GELU()]
        inputs = width
    return nn.Sequential(*layers, nn.Linear(width, outputs))


def small_bert(vocab=2000, hidden=64, labels=2, head="BertForSequenceClassification"):
    import transformers

    config = transformers.BertConfig(
        vocab_size=vocab,
        hidden_size=hidden,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=2 * hidden,
        num_labels=labels,
        attn_implementation="eager",
    )
    return getattr(transformers, head)(config)
