import pytest
from sklearn.dummy import DummyClassifier

from fastrep import evaluate


class NamedParameterClassifier(DummyClassifier):
    def __init__(self, accuracy=0, settings=0, fit_time=0, p_value=0):
        super().__init__()
        self.accuracy = accuracy
        self.settings = settings
        self.fit_time = fit_time
        self.p_value = p_value


@pytest.mark.parametrize("name", NamedParameterClassifier().get_params())
def test_parameter_with_the_name_of_a_record_key_is_rejected(digits, name):
    with pytest.raises(ValueError, match=f"Cannot sweep '{name}'"):
        evaluate(NamedParameterClassifier(), *digits, sweep={name: [1, 2]})


def test_parameter_with_the_name_of_a_table_column_keeps_its_values(digits):
    results = evaluate(["nn", "centroid"], *digits, sweep={"p": [1, 2]}, baseline="centroid")
    header, *rows = results.format().splitlines()
    assert header.split()[:3] == ["method", "p", "(swept)"]
    assert header.split()[-1] == "p"
    assert [row.split()[1] for row in rows if row.startswith("nn ")] == ["1", "2"]
