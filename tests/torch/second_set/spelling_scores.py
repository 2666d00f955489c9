def align(hypothesis, reference):
    row = list(range(len(reference) + 1))
    for i, h in enumerate(hypothesis, 1):
        new = [i]
        for j, r in enumerate(reference, 1):
            new.append(min(row[j] + 1, new[-1] + 1, row[j - 1] + (h != r)))
        row = new
    return row[-1]


def error_rate(hypotheses, references):
    errors = sum(align(h, r) for h, r in zip(hypotheses, references, strict=True))
    return errors / sum(map(len, references))
