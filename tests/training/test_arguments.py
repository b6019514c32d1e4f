import pytest
from studies import make_matrix

import samescale as ss

FRAME, SHEET = make_matrix()


@pytest.fixture(scope="module")
def signature():
    return ss.train(ss.open_study(FRAME, SHEET), "class", threshold=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda signature, study: ss.adapt(study, signature), "is no signature"),
        (lambda signature, study: ss.validate(study, signature, "class"), "is no signature"),
        (lambda signature, study: ss.adapt(signature, study, mix=[0.5, 0.5]), "by name"),
        (lambda signature, study: ss.adapt(signature, study, mix={"c0": "half"}), "by name"),
        (lambda _, study: ss.freeze({"g0": 1e308, "g1": 1}, study), "too large"),
    ],
)
def test_invalid_argument_error_message(signature, call, message):
    with pytest.raises(ss.SamescaleError, match=message):
        call(signature, ss.open_study(FRAME, SHEET))
