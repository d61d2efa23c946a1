% The 27 actions of the MM-Fi data set, told apart by how the arms, the legs and
% the trunk move.
%
% NOT TRIED ON THE REAL SET. These rules were written from the names of the
% actions, not fitted to recordings. Train, read the audit, and correct them.
%
% Left and right are the person's own. Each rule asks only what sets its action
% apart, and mirrored actions differ in the one concept `side`.

nn(legs_net, [X], Y, [still, step, lunge, kick, bend, leave_floor, extend]) :: legs(X, Y).
nn(trunk_net, [X], Y, [upright, twist, bend]) :: trunk(X, Y).
nn(arms_net, [X], Y, [extend, raise, wave, throw, open, free]) :: arms(X, Y).
% Which limb does the work. For a twist, a throw or a kick: where it goes.
nn(side_net, [X], Y, [left, right, both]) :: side(X, Y).
nn(direction_net, [X], Y, [sideways, front_or_up]) :: direction(X, Y).

% Some combinations, such as a wave with both hands, are no action of the set.
intended(gaps).

arms_alone(X, Movement) :- legs(X, still), trunk(X, upright), arms(X, Movement).

% The arms.
activity(X, stretch) :- arms_alone(X, free).
activity(X, expand_chest_horizontally) :- arms_alone(X, open), direction(X, sideways).
activity(X, expand_chest_vertically) :- arms_alone(X, open), direction(X, front_or_up).
activity(X, extend_left_arm) :- arms_alone(X, extend), side(X, left).
activity(X, extend_right_arm) :- arms_alone(X, extend), side(X, right).
activity(X, extend_both_arms) :- arms_alone(X, extend), side(X, both).
activity(X, raise_left_hand) :- arms_alone(X, raise), side(X, left).
activity(X, raise_right_hand) :- arms_alone(X, raise), side(X, right).
activity(X, wave_left) :- arms_alone(X, wave), side(X, left).
activity(X, wave_right) :- arms_alone(X, wave), side(X, right).
activity(X, throw_left) :- arms_alone(X, throw), side(X, left).
activity(X, throw_right) :- arms_alone(X, throw), side(X, right).

% The trunk.
activity(X, twist_left) :- legs(X, still), trunk(X, twist), side(X, left).
activity(X, twist_right) :- legs(X, still), trunk(X, twist), side(X, right).
activity(X, bow) :- legs(X, still), trunk(X, bend).
activity(X, pick_up) :- legs(X, bend), trunk(X, bend).

% The legs.
activity(X, squat) :- legs(X, bend), trunk(X, upright).
activity(X, mark_time) :- legs(X, step).
activity(X, jump) :- legs(X, leave_floor).
activity(X, front_lunge_left) :- legs(X, lunge), direction(X, front_or_up), side(X, left).
activity(X, front_lunge_right) :- legs(X, lunge), direction(X, front_or_up), side(X, right).
activity(X, side_lunge_left) :- legs(X, lunge), direction(X, sideways), side(X, left).
activity(X, side_lunge_right) :- legs(X, lunge), direction(X, sideways), side(X, right).
activity(X, kick_left) :- legs(X, kick), side(X, left).
activity(X, kick_right) :- legs(X, kick), side(X, right).

% An arm and the leg on its side.
activity(X, extend_left_side) :- legs(X, extend), arms(X, extend), side(X, left).
activity(X, extend_right_side) :- legs(X, extend), arms(X, extend), side(X, right).
