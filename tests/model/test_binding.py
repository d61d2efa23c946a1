import pandas as pd
import pytest

import neurosym_har as nh
from neurosym_har.logic import parse_program

PRESENCE = nh.load_program("presence").text


def test_networks_bind_by_the_names_of_concepts_and_values(latent_model, latent_split):
    lines = PRESENCE.replace("[yes, no]", "[no, yes]").replace("_net", "_other").splitlines()
    declarations = [line for line in lines if line.startswith("nn(")]
    reordered = [line for line in lines if line not in declarations] + declarations[::-1]
    edited = latent_model.with_rules(parse_program("\n".join(reordered)))
    pd.testing.assert_frame_equal(edited.predict(latent_split[1]), latent_model.predict(latent_split[1]))
    assert latent_model.program.name == "presence.pl"


def test_untrained_concept_raises_input_error(latent_model):
    with pytest.raises(nh.InputError, match="hurries is untrained"):
        latent_model.with_rules(parse_program(PRESENCE.replace("travels_fast", "hurries")))
