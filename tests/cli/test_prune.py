from pathlib import PurePath
from textwrap import dedent

from project.cli.prune import Pruner


def pruned(path, text, pruner=None):
    return (pruner or Pruner({"Gone", "rare.gone", "needs: rare"})).prune(PurePath(path), dedent(text))


def test_in_the_package_an_import_takes_only_the_lines_that_use_it():
    text = '''\
        from project.rare.gone import Odd
        KINDS = [
            int,
            Odd,
            str,  # needs: rare
        ]
        """Odd is optional."""
        '''
    assert pruned("project/a.py", text) == 'KINDS = [\n    int,\n]\n"""Odd is optional."""\n'


def test_a_case_goes_before_its_test_and_a_helper_takes_its_users():
    text = """\
        @mark.parametrize("kind", [("é", Gone), ("b", int)])
        def test_kinds(kind): ...
        @mark.parametrize("kind", [Gone, Gone])
        def test_no_case_left(kind): ...
        def helper(): return Gone
        def test_user(): helper()
        """
    assert (
        pruned("tests/test_a.py", text)
        == '@mark.parametrize("kind", [ ("b", int)])\ndef test_kinds(kind): ...\n'
    )


def test_a_fixture_takes_its_tests_and_their_file_but_no_sentence():
    pruner = Pruner({"Gone"})
    assert pruned("tests/conftest.py", "def clips(): return Gone\n", pruner) == ""
    assert pruned("tests/test_a.py", "def test_it(clips): ...\n", pruner) is None
    assert pruned("docs/a.md", "It reads clips.\n", pruner) == "It reads clips.\n"


def test_a_page_loses_the_least_that_leaves_it_whole():
    text = """\
        # Page

        Use `A`, `B` or `Gone`. This is rare <!-- needs: rare -->. This
        stays. Run it so:

        ```sh
        run Gone
        ```

        | Name |
        |---|
        | Gone |
        | Here |

        ## Gone

        ### Inside

        Text.

        ## Emptied

        - Gone, on
          two lines
        """
    pruner = Pruner({"Gone", "needs: rare"})
    expected = "# Page\n\nUse `A` or `B`. This\nstays.\n\n| Name |\n|---|\n| Here |\n"
    assert pruned("docs/a.md", text, pruner) == expected
    assert pruned("docs/b.md", "Stay. See [it](a.md#inside).\n", pruner) == "Stay.\n"


def test_a_make_target_goes_with_its_comment_and_recipe():
    text = "EXTRAS := a,Gone,b\n\n# Why.\nodd:\n\tfirst\n\trun Gone\n\nall:\n\trun\n"
    assert pruned("Makefile", text) == "EXTRAS := a,b\n\nall:\n\trun\n"
