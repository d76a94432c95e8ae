import signal

import pytest

# The main paths, which .ci/oldest runs on the lower limits in setup.cfg. Each entry is the name of
# a file or of a test, in any folder.
OLDEST = {
    # Importing
    "test_huggingface_agreement.py",
    "test_a_folder_gives_what_the_object_gives",
    "test_a_hub_id_fetches_only_the_configuration_and_safetensors",
    "test_patchtst.py",
    "test_torch_import.py",
    "test_torch_operations.py",
    "test_a_file_gives_keras_s_predictions",
    "test_sklearn.py",
    "test_external_data_elsewhere_is_never_read",
    "test_a_split_function_is_made_whole",
    # Tables, training and validation
    "test_reading.py",
    "test_windows.py",
    "test_a_trained_model_is_certified_and_written_as_smooth_equations",
    "test_the_page_is_self_contained_and_labels_stay_text",
    # Blocks
    "test_a_new_block_starts_inside_its_box_and_on_its_network",
    "test_every_relu_formulation_is_solved_as_its_network",
    "test_with_no_margin_a_small_hull_is_exact",
    "test_unit.py",
    # Solvers
    "test_local_solver.py",
    "test_in_idaes.py",
    "test_it_finds_the_optimum_that_tnn_local_misses",
    "test_infeasibility_is_proved",
    "test_solvers_agree_with_the_certificate",
    "test_scip_has_a_solution_before_its_first_node",
}


@pytest.hookimpl(tryfirst=True)  # Before -m selects.
def pytest_collection_modifyitems(config, items):
    found = set()
    for item in items:
        if names := OLDEST & {item.path.name, item.originalname}:
            item.add_marker(pytest.mark.oldest)
            found |= names
    if config.option.markexpr == "oldest" and (lost := sorted(OLDEST - found)):
        raise pytest.UsageError(f"OLDEST in tests/conftest.py names no collected test: {lost}")


@pytest.fixture(autouse=True)
def ctrl_c_raises():
    """A test run that was started in the background inherits a Ctrl-C that is ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
