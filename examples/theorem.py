"""Check an approximation theorem with Hypothesis, in exact arithmetic. Needs the `test` extra."""

from hypothesis import given, settings, strategies as st

from factoralg.testing import edges, means, polynomials


@settings(deadline=None, database=None)
@given(polynomials(min_variables=3), st.data())
def errors_of_two_deletions_add_up(energy, data):
    """Deleting an edge is an orthogonal projection, so Pythagoras' theorem holds."""
    centre = data.draw(means(energy.variables))
    once = energy.delete_edge(*data.draw(edges(energy)), means=centre)
    twice = once.delete_edge(*data.draw(edges(energy)), means=centre)
    steps = energy.mean_squared_error(once, means=centre) + once.mean_squared_error(twice, means=centre)
    assert energy.mean_squared_error(twice, means=centre) == steps


errors_of_two_deletions_add_up()
print("The squared errors add up in every case tried.")
